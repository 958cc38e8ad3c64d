"""The ledger: SQLAlchemy tables, transactions on SQLite or Postgres, and Alembic migrations."""
