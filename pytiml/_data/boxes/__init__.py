"""Pictures with boxes, from YOLO's text files and COCO's JSON. COCO's outlines can also be read as masks."""
