"""Who is calling, whose memory they mean, and what they may do."""
