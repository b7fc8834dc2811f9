"""Arrays in, arrays out. Callers check their input; nothing here does."""
