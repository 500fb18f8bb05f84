"""The check that comes before any import of the `quality` extra."""

from importlib import import_module

from longwatch.errors import missing_extra


def require_extra(feature: str, modules: tuple[str, ...] = ("numpy", "scipy")) -> None:
    try:
        for module in modules:
            import_module(module)
    except ImportError as error:
        raise missing_extra(feature, "quality") from error
