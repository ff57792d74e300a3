"""The plain data that all layers exchange: number types, views, Problems, Chips and Launches."""
