"""From a Keras model to a `Mixture`."""
