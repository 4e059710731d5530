"""The numerical methods behind the queries of `Mixture`."""
