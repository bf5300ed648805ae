"""What an upstream offers: fetched, repaired for strict clients, and kept between runs."""
