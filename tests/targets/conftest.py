from tests.support.calls import provider, quick_retries  # noqa: F401
