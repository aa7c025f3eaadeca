"""`doctor`: checks of one home, its node and its peers. They repair nothing."""
