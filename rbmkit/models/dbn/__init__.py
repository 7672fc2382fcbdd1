"""The deep belief net."""
