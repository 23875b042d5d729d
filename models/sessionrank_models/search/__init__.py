"""Session search: ranking a query's candidates in the light of the queries and clicks before it."""
