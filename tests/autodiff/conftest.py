from libraries import NUMPY, TORCH, Lib


def pytest_generate_tests(metafunc):
    """`each_lib` runs a test once on each library, since the tape hardly uses the backends."""
    if "each_lib" in metafunc.fixturenames:
        # The library treats strict's second device as one that it must not wait for.
        libs = [NUMPY, TORCH, Lib("strict", device="device1")]
        if metafunc.config.getoption("gpu"):
            libs = [Lib("cupy"), Lib("torch", device="cuda")]
        metafunc.parametrize("each_lib", libs, ids=str)
