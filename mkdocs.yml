site_name: pytiml
site_description: An embedded-style CNN runtime that trains and predicts on the CPU
site_dir: build/manual
use_directory_urls: false # so that the built pages also work without a server
hooks: [tools/manual/reference.py]

theme:
  name: readthedocs
  highlightjs: false # it would come from another host; Pygments does the work when the pages are built
  navigation_depth: 3
extra_css: [manual.css]
markdown_extensions: [attr_list, codehilite: { noclasses: true, guess_lang: false }, toc: { permalink: true }]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: index.md
  - Guides:
      - guide/install.md
      - guide/classes.md
      - guide/anomalies.md
      - guide/masks.md
      - guide/boxes.md
      - guide/signals.md
      - guide/values.md
      - guide/judging.md
      - guide/int8.md
      - guide/c.md
      - guide/networks.md
      - guide/onnx.md
      - guide/from-pytorch.md
  - Ideas:
      - ideas/plans.md
      - ideas/levels.md
      - ideas/copies.md
      - ideas/state.md
      - ideas/precision.md
  - Reference:
      - Building networks:
          - reference/networks.md
          - reference/layers.md
          - reference/models.md
          - reference/memory.md
          - reference/precision.md
      - Training:
          - reference/training.md
          - reference/losses.md
          - reference/data.md
          - reference/pictures.md
          - reference/judging.md
      - Jobs and commands:
          - reference/jobs.md
          - reference/command-line.md
      - Files and exports:
          - reference/file-format.md
          - reference/onnx.md
          - reference/c.md
      - Limits and figures:
          - reference/limits.md
          - reference/combinations.md
          - reference/performance.md
          - reference/accuracy.md
      - Inside pytiml:
          - inside/architecture.md
          - inside/adding-a-layer.md
          - inside/checks.md
          - inside/onnx.md
