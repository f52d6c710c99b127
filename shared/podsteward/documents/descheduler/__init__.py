"""The descheduler's policy format (v1alpha2). A ReaperPolicy's `strategies` take the same arguments."""
