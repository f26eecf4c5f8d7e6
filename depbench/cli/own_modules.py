from depbench.core.plugins import find_own_modules

__all__ = ["find_own_modules"]
