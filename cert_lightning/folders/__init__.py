"""What a run stores: its folder, its records, and the folder of a sweep."""
