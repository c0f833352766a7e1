//! Ends the values, remembered absence and loads of chosen keys, or of a whole rule.
