"""The agents' part of the loop: investigate, cross-check, select, fix and review, in cycles."""
