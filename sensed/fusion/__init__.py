"""The fusion centre, which joins the link, the aligner, the decider and the outputs."""
