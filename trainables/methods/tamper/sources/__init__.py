"""The sources of samples: image lists, COCO annotation files, generated scenes, and splices made from the last two."""
