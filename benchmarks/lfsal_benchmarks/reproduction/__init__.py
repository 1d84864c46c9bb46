"""Training and scoring of the rows of DUT-LFSaliency's ablation tables."""
