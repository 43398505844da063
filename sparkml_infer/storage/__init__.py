"""Files, through Hadoop, Spark Connect or pyarrow."""
