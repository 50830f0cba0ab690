"""What this machine has, and how a unit is confined to its share."""
