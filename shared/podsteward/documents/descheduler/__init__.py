"""The descheduler's policy format. A ReaperPolicy's `strategies` take the same arguments."""
