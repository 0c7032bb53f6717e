"""The whole service on one machine, fed with the flights that left New York in 2013."""
