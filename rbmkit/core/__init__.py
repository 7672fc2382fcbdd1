"""What every layer uses: parameters, packed bits, random keys, argument checks and warnings."""
