"""The way in: a `Table` is encoded by a `Schema` into a `Dataset`, which gives `Batches`."""
