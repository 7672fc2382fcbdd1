"""What release 35b0036 promised, checked through public names against files that it wrote."""
