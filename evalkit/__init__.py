"""Find what a change to an LLM application broke. Names load on first use, so the import itself costs nothing."""

import lazy_loader

# __init__.pyi lists the public names, for this and for editors and type checkers alike.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.1.0"
