"""Deep reduced models: small models of transport problems, where POD needs hundreds of modes."""
