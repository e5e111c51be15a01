"""Find out why a DeepSeek Harness session stalls, when to compact it, and how to repair it."""

__version__ = "0.4.0"


def __getattr__(name: str) -> object:
    """Load the names of `__init__.pyi` on first use, so that reading a log never pays for NumPy."""
    import lazy_loader

    load, _, names = lazy_loader.attach_stub(__name__, __file__)
    return names if name == "__all__" else load(name)


def __dir__() -> object:
    return __getattr__("__all__")
