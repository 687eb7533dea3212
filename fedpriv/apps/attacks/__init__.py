"""Put the usual attacks, with the usual judge, to the messages that an app really sent."""
