"""Users' data files, read in bounded memory."""
