"""What is wrong with a log or a home: rules, findings and advice."""
