"""Its findings, tables and figures."""
