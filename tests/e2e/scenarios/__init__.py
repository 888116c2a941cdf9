"""Each public function here is one scenario, and is listed in __main__.py."""
