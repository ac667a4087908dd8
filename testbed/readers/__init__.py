"""From files to tables, events and matrices. No statistics."""
