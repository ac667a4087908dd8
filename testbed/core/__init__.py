"""What every floor shares. Nothing here knows of clicks."""
