"""Fuzzes the binary decoder: `pip install atheris`, then run with `-max_total_time=60`."""

import contextlib
import struct
import sys
import tempfile
from pathlib import Path

FIXTURE = Path(__file__).parents[1] / "fixtures" / "frame_v1.bin"


def check_frame(message, accepted=None):
    """A frame is refused, or is the one and only encoding of its batch."""
    from gradarray import wire

    if len(message) >= 24:
        # A wrong total length would stop nearly every input at the header.
        message = message[:16] + struct.pack("<Q", len(message)) + message[24:]
    batch = None
    with contextlib.suppress(wire.ValidationError):
        batch = wire.decode_binary(message)
    if batch is not None:
        assert wire.encode_binary(batch) == message
        if accepted is not None:
            accepted.append(message)


def main():
    import atheris

    with atheris.instrument_imports(include=["gradarray"]):
        import gradarray.wire  # noqa: F401

    corpus = Path(tempfile.mkdtemp())
    (corpus / "seed").write_bytes(FIXTURE.read_bytes())
    atheris.Setup([*sys.argv, str(corpus)], check_frame)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
