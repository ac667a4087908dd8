"""What presenters build a report from: blocks, charts and the wording of numbers."""
