<?xml version="1.0" encoding="UTF-8"?>
<mime-info xmlns="http://www.freedesktop.org/standards/shared-mime-info">
  <mime-type type="application/x-executorch-program">
    <comment>ExecuTorch program</comment>
    <icon name="ptescope"/>
    <glob pattern="*.pte"/>
    <glob pattern="*.bpte"/>
    <magic priority="50">
      <match type="string" offset="4" value="ET12"/>
    </magic>
  </mime-type>
  <mime-type type="application/x-executorch-native-package">
    <comment>ExecuTorch native package</comment>
    <sub-class-of type="application/zip"/>
    <icon name="ptescope"/>
    <glob pattern="*.ptn"/>
  </mime-type>
</mime-info>
