"""What model calls cost, in US dollars: as reported, else by the option `prices`, else by genai-prices."""
