"""From a trace to who spent the time, and from interventions to a culprit."""
