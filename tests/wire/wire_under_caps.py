"""Decodes messages of the largest size with 64 MiB to spare and 30 s of processor time in all."""

import mmap
import resource
from pathlib import Path

from wire_samples import ABSENT, batch_of, dense, frame, ones, refused, text

from gradarray import wire

LARGEST = 96 << 20
START = b'{"session_id":"s","batch_id":1,"gradients":['


def capped(decode):
    def call(message):
        used = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
        before = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (used + (64 << 20), before[1]))
        try:
            return decode(message)
        finally:
            resource.setrlimit(resource.RLIMIT_AS, before)

    return call


def largest(start, repeated, end):
    return (start + repeated * ((LARGEST - len(start + end)) // len(repeated)) + end).ljust(LARGEST)


def main():
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
    decode = capped(wire.decode_json)
    assert decode(largest(START, b" ", b"]}")) == batch_of()
    assert decode(largest(START + b'],"unknown":[', b"{},", b"{}]}")) == batch_of()
    values = START + b'{"layer_id":"w","gradients":['
    for parts, path, kind in [
        ((values, b"0,", b"0]}]}"), "gradients[0].gradients", "limit_exceeded"),
        ((START, b"{},", b"{}]}"), "gradients", "limit_exceeded"),
        ((START, b"0,", b"0]}"), "gradients[0]", "malformed"),
        (('{"session_id":"😀'.encode(), b"x", b'"}'), "session_id", "limit_exceeded"),
        (('\ufeff{"session_id":"😀'.encode(), b"x", b'"}'), "session_id", "limit_exceeded"),
        ((values + b'"', b"x", b'"]}]}'), "gradients[0].gradients[0]", "malformed"),
        ((values, b"[", b""), "message", "malformed"),
    ]:
        refused(decode, largest(*parts), path=path, kind=kind)
    assert (
        refused(decode, bytes(LARGEST + 1), path="message", kind="limit_exceeded").limit == LARGEST
    )

    decode = capped(wire.decode_binary)
    lying = frame(text("w") + dense(ones(2), (2**31 - 1,)) + ABSENT)
    refused(decode, lying, path="gradients[0].gradients", kind="malformed")
    # These pages are never touched, so they take no memory.
    for size, kind in ((4 << 30, "malformed"), ((4 << 30) + 1, "limit_exceeded")):
        refused(decode, mmap.mmap(-1, size, prot=mmap.PROT_READ), path="message", kind=kind)


if __name__ == "__main__":
    main()
