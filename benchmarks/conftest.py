from tests.conftest import real_data

__all__ = ["real_data"]
