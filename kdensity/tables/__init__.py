"""Reading a table as it comes: any frame, and the numbers and dates in its text."""
