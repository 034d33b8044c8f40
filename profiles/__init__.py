"""What a binary does on hardware: times, and estimates where there is no hardware."""
