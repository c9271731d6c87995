<?xml version="1.0" encoding="UTF-8"?>
<component type="desktop-application">
  <id>dev.ptescope.ptescope</id>
  <name>ptescope</name>
  <summary>Inspect, check, replan and debug ExecuTorch programs</summary>
  <metadata_license>MIT</metadata_license>
  <project_license>MIT</project_license>
  <description>
    <p>
      Opens a .pte file without Python, and shows its undelegated operators, the owner of its KV cache and its memory plan.
      It replans and partitions the program, decodes token by token on Vulkan, and writes reports.
    </p>
  </description>
  <launchable type="desktop-id">ptescope.desktop</launchable>
  <provides>
    <binary>ptescope</binary>
    <mediatype>application/x-executorch-program</mediatype>
  </provides>
  <content_rating type="oars-1.1"/>
</component>
