"""`mless-report`: from results folders to one page. Reads files only; never imports torch or lm-eval."""
