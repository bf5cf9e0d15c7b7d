project(
  'pytiml',
  'c',
  'cython',
  version: '0.1.0',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'c_std=gnu11'],
)

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')
libraries = [dependency('openmp', required: get_option('openmp')), cc.find_library('m', required: false)]

checked = get_option('bounds_checks') ? 'True' : 'False'
directives = [
  '-X', 'language_level=3,wraparound=False,cdivision=True,auto_pickle=False,binding=False,show_performance_hints=False',
  '-X', 'boundscheck=@0@,initializedcheck=@0@'.format(checked),
]

# The tile is written once for every size. It relies on being inlined and unrolled completely.
add_project_arguments(
  '-DCYTHON_INLINE=inline __attribute__((always_inline, unused))',
  '-ffp-contract=fast',
  '-fno-math-errno',
  language: 'c',
)
if cc.get_id() == 'gcc'
  add_project_arguments(
    '--param=max-completely-peeled-insns=20000',
    '--param=max-completely-peel-times=32',
    '--param=max-peel-branches=1000',
    language: 'c',
  )
  if host_machine.cpu_family() == 'aarch64'
    # Scheduling before registers are given out would load all of a step's operands at once, and spill sums.
    add_project_arguments('-fno-schedule-insns', '-frename-registers', language: 'c')
  endif
endif

wide_builds = {
  'avx2': ['-mavx2', '-mfma'],
  'avx512': ['-mavx512f', '-mavx512vl', '-mavx512bw', '-mavx512dq', '-mfma'],
}
builds = {'baseline': [], 'float64': ['-DPYTIML_FLOAT64']}
foreach name : host_machine.cpu_family() == 'x86_64' ? get_option('wide_builds') : []
  builds += {name: wide_builds[name]}
endforeach

# One C file serves every build. Python finds a module by the name of its entry point, which is all that differs.
kernels = custom_target(
  input: 'pyx/kernels.pyx',
  output: 'kernels.c',
  depfile: 'kernels.c.dep',
  command: [
    meson.get_compiler('cython').cmd_array(), directives, '--depfile', '--module-name', 'pytiml._compiled.kernels', '-I', meson.current_source_dir() / 'pyx/core',
   
    '@INPUT@', '-o', '@OUTPUT@',
  ],
)

foreach name, flags : builds
  py.extension_module(
    'kernels_' + name,
    kernels,
    c_args: [flags, '-DPyInit_kernels=PyInit_kernels_' + name],
    include_directories: 'pyx/core',
    dependencies: libraries,
    subdir: 'pytiml/_compiled',
    install: true,
  )
endforeach

foreach name : ['cpu', 'locks']
  py.extension_module(
    name,
    'pyx/standalone' / name + '.pyx',
    cython_args: [directives, '--module-name', 'pytiml._compiled.' + name],
    c_args: [
      '-DPYTIML_VERSION="@0@"'.format(meson.project_version()),
      '-DPYTIML_BUILDS="@0@"'.format(' '.join(builds.keys())),
    ],
    dependencies: libraries,
    subdir: 'pytiml/_compiled',
    install: true,
  )
endforeach

# A checkout that has been imported holds bytecode, which is not part of the package.
list_caches = '''
import os, sys
print(*(os.path.relpath(folder + "/__pycache__", sys.argv[1]) for folder, _, _ in os.walk(sys.argv[1])))
'''
caches = run_command(py, '-c', list_caches, meson.current_source_dir() / 'pytiml', check: true).stdout().split()
install_subdir('pytiml', install_dir: py.get_install_dir(), exclude_directories: caches)
