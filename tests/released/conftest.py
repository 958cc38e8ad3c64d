from tests.support.postgres import database_url, postgres_url  # noqa: F401
