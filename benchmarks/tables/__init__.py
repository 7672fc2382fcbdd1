"""Real tables of numbers, labels and dates: fills, samples and classification, beside peers."""
