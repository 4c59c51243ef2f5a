"""The report as people read it: verdicts, totals, and one page of HTML."""
