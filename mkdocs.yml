# The manual's site, which Zensical builds: `tox -e docs`.
site_name: smarthole-actors
site_description: The concurrency core for programs that hold many LLM conversations and learn from them.
site_dir: build/site
use_directory_urls: false # so that the built pages also open from a folder
exclude_docs: check_site.py
watch: [CHANGELOG.md, smarthole_actors]

nav:
  - Overview: index.md
  - Quickstart: quickstart.md
  - Guides:
      - Conversations:
          - runtime.md
          - conversations.md
          - views.md
          - settings.md
          - guarantees.md
          - testing.md
      - Models and tools:
          - models.md
          - agent.md
      - Learning:
          - vault.md
          - findings.md
          - logs.md
          - learning.md
          - lessons.md
          - memories.md
          - weekly.md
      - Running it:
          - commands.md
          - web.md
          - api.md
          - scaling.md
          - telemetry.md
      - actors.md
  - Reference:
      - reference/core.md
      - reference/actors.md
      - reference/agent.md
      - reference/cluster.md
      - reference/findings.md
      - reference/llm.md
      - reference/reflection.md
      - reference/testing.md
      - reference/web.md
  - Glossary: glossary.md
  - About:
      - performance.md
      - architecture.md
      - Changelog: changelog.md

theme:
  font: false # the theme's own fonts come from another host
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.snippets: { check_paths: true }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
