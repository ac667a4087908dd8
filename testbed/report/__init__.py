"""Tables in; figures, HTML and PDF out."""
